base: _common.yaml
trainer: speaker-grpo
data: dataset
corpora:
  - {split: val_unseen, limit: 6, temperature: 0.9}
model: {name: training/speaker}
grpo: {group_size: 3, normalize_advantages: true, least_deviation: 1.0e-6, most_advantage: 1.1, clip: 0.1, kl_coef: 0.3}
reward: {bleu_1: 0.5, bleu_4: 0.1, meteor: 0, exact_match: 1, rouge_l: 0.3, cider: 0.1}
top_p: 0.95
gate_contrast: 0.2
gate_lr_scale: 0.5
max_kl: 5
batch_size: 2
max_new_tokens: 24
eval_split: null
