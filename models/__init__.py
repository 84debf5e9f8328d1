"""torch modules, one to a file: tensors in and out."""
