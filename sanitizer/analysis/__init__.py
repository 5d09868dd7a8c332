"""Queries and indexes over the whole validated dataset, which rules, gates and the report read.

Workers do everything that takes time for each sample. The driver receives only the samples that are related to another
or have an outlier box.
"""
