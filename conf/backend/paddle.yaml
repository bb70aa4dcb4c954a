# @package _global_
backend: paddle
