"""SRC and DST as wholes: which files go where, and how a cast resumes."""
