# A mixture-of-experts model on 128 GPUs, for `xweaver job`.
tensor: 8
data: 8
pipeline: 2
expert: 4
gpus_per_rack: 8

layers: 32
hidden: 4096
sequence: 4096
microbatches: 8
parameters: 2e9
expert_parameters: 45e9
compute_s: 1.0
