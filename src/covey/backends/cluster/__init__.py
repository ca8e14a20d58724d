"""The back end for a Ray cluster. Only Ray Core is used, and it is imported only once an address is given."""
