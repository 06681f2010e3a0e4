"""A simulated AWS account on one loopback port: moto, behind a layer that makes EC2 Fleet behave as documented.

moto supplies the instance type data, keeps networks, IAM and the user's own parameters, and answers whatever the layer
does not. The layer keeps instances, launch templates, images, prices and queues itself: there moto accepts what EC2
refuses, never runs out of anything and cannot follow an injected clock.
"""
