"""What a network needs that is not torch: its tokenizer, its last steps, and its ONNX graph."""
