# @package _global_
backend: mindspore
