# @package _global_
device: ascend
