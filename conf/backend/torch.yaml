# @package _global_
backend: torch
