"""Methods that make an approximate solution or certificate more accurate."""
