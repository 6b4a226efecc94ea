# Each line of a kernel as a C string.
s/["\\]/\\&/g
s/.*/"&\\n"/
