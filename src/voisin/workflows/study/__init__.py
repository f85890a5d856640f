"""The `study` workflow: rank feature subsets, train LVQ networks of many sizes on each, and select one.

The notation is that of docs/study.md. TS is the training set of a fold, TTS its validation set, and E an
error rate in percent. A pattern is an assignment of prototype counts to the classes.
"""
