"""Arrays and products, in one precision on one device."""
