from tensorlens.analysis.compare.grids import DETOURS, TF32, grid_of


def test_the_grids_that_are_spelled_out_agree_with_their_dtypes():
    spelled = [grid for grid in DETOURS if grid != TF32]
    assert spelled == [grid_of(grid.name) for grid in spelled]
