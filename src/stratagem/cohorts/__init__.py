"""Computes the population, its attributes and each cohort's members on a day."""
