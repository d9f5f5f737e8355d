"""The method: episodes, scores, picks and prompts. Nothing here imports TensorFlow, SeqIO or gin."""
