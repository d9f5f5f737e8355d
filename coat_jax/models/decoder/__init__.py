"""Llama, SmolLM2, Qwen 2, Qwen 3 and GPT-2. The rest of the project reaches them through `families`."""
