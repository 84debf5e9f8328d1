"""TL1, the command language of telecom equipment."""
