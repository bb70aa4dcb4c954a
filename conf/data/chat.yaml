name: chat
batch_size: 4
