name: text
batch_size: 32
