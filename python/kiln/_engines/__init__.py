"""What the back ends for vLLM and SGLang have in common."""
