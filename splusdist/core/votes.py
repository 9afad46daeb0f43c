"""Galaxy Zoo 2's decision tree (Willett et al. 2013), numbered as in the Kaggle Galaxy Challenge.

A vote column is `vote_<question>_<answer>`: the fraction of all volunteers who reach the question
and choose the answer. The answers of a question therefore sum to the answer that leads to it.
"""

VOTE_PREFIX = "vote_"

# Each question with its answers, both numbered from 1.
GALAXY_ZOO_2_QUESTIONS = (
    ("Overall shape", ("smooth", "features or a disc", "star or artefact")),
    ("Edge-on disc", ("yes", "no")),
    ("Bar", ("yes", "no")),
    ("Spiral arms", ("yes", "no")),
    ("Bulge prominence", ("none", "just noticeable", "obvious", "dominant")),
    ("Anything odd", ("yes", "no")),
    ("Roundness", ("round", "in between", "cigar-shaped")),
    (
        "Odd feature",
        ("ring", "lens or arc", "disturbed", "irregular", "other", "merger", "dust lane"),
    ),
    ("Edge-on bulge", ("rounded", "boxy", "none")),
    ("Arm winding", ("tight", "medium", "loose")),
    ("Arm count", ("1", "2", "3", "4", "more than 4", "cannot tell")),
)

# The question and the answer of each vote column.
GALAXY_ZOO_2_VOTES = {
    f"{VOTE_PREFIX}{question_number}_{answer_number}": (question, answer)
    for question_number, (question, answers) in enumerate(GALAXY_ZOO_2_QUESTIONS, 1)
    for answer_number, answer in enumerate(answers, 1)
}

# The answers that get a column `p_<name>`: the probability that they are the volunteers' consensus.
GALAXY_ZOO_2_CONSENSUS = {
    "edge_on": "vote_2_1",
    "bar": "vote_3_1",
    "merger": "vote_8_6",
    "ring": "vote_8_1",
}
