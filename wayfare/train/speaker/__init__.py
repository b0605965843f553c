"""The speaker's trainers: supervised fine-tuning, followed by VT-GRPO."""
