"""T5, mT5 and Flan-T5. The rest of the project reaches them through `families`."""
