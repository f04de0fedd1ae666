"""The objectives, and the maths that they are made of."""
