"""Explaining an answer: what drives its predictions, and where it errs."""
