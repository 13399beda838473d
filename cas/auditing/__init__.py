"""`audit`: did some test data get into an object?"""
