"""NaviLLM: a causal language model that takes views as tokens and selects among candidates."""
