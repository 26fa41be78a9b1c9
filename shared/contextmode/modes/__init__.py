"""Each mode reads the view and offers blocks. None of them decides what fits."""
