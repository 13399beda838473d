__version__ = "0.1.0"
RELEASE_DATE = "2027-01-02"
