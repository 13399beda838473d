"""The files on disk: locks, the LMDB catalogue, and the segments that hold bulk bytes."""
