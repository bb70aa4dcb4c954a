# @package _global_
device: xpu
