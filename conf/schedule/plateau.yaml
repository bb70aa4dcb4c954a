name: plateau
