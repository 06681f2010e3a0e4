"""NodePool, EC2NodeClass and NodeClaim as people write them: the models, their rules, and the CRDs made from them."""
