"""What people use instead of contextmode, each set up to do as well as it can within the budget."""
