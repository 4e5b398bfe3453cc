# The paper's search: UCT with the efficiency-guided reward.
rule: uct
