"""Faults that the API would refuse. They are repaired in the request only, and the same way each time.

Later thinking is bound to the repaired form, so a rule must never change what it gives for content that has been sent.
"""
