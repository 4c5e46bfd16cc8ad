"""The input steps, which turn a raw row into the values z that the neurons see."""
