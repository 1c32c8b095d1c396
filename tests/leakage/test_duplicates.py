from edgecnn.leakage.duplicates import with_duplicates


def test_only_the_sets_that_hold_an_excluded_photo_are_added():
    sets = [["a", "b"], ["b", "c"], ["d", "e"]]
    assert with_duplicates({"a", "z"}, sets) == {"a", "b", "z"}
