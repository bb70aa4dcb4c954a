"""Checking an installation and a device."""
