name: llama
