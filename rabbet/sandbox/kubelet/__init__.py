"""Every kubelet of the sandbox in one process, with stand-ins for the cloud controller and the EBS driver.

It checks Rabbet's work, so it shares none of its reasoning: user data is parsed, nodes are sized and pods are admitted
by separate code, and a node is told nothing but what a real instance could find out.
"""
