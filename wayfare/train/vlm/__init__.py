"""The trainers of the `vlm` agent: supervised fine-tuning with DAgger, and GRPO."""
