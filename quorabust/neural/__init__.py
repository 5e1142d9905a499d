"""Pretrained transformers as ONNX graphs. Only `export` and `finetune` import torch."""
