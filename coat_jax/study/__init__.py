"""The paper's controlled experiment: the same samples under several strategies and seeds, trained and compared."""
