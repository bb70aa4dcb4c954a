name: idx
