"""Scheduling simulation: would a node's pods fit elsewhere?"""
