# The policy as it is: a method is a list of callbacks, and this one has none.
[]
