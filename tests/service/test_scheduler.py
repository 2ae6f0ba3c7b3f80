"""The scheduler, with no server."""

from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from highwaynet.service.scheduler import Job, Scheduler


def job_of(costs, time=0, kind=Job, is_divisible=True):
    return kind(len(costs), list(accumulate(costs, initial=0)), time, is_divisible=is_divisible)


def scheduler_with(*costs, max_batch=4, max_cost=100):
    """Each job is its rows' costs. Job number n is queued at time n."""
    scheduler = Scheduler(max_batch, max_cost)
    jobs = [job_of(own, time) for time, own in enumerate(costs)]
    for job in jobs:
        scheduler.add(job)
    return scheduler, jobs


def batches(scheduler):
    return list(iter(lambda: scheduler.next_turn().chunks, []))


def test_a_batch_is_all_that_is_queued_if_that_fits():
    scheduler, (a, b) = scheduler_with([1], [40, 40])
    assert batches(scheduler) == [[(a, 0, 1), (b, 0, 2)]]


def test_a_batch_is_limited_by_cost_but_takes_one_row_of_any():
    scheduler, [job] = scheduler_with([40, 40, 40, 500, 10])
    assert batches(scheduler) == [[(job, 0, 2)], [(job, 2, 3)], [(job, 3, 4)], [(job, 4, 5)]]


def test_large_jobs_take_turns_by_cost_and_not_by_rows():
    scheduler, (long, short) = scheduler_with([100] * 2, [25] * 8)
    assert batches(scheduler) == [[(long, 0, 1)], [(short, 0, 4)], [(long, 1, 2)], [(short, 4, 8)]]


def test_a_small_job_runs_next_however_many_large_ones_wait():
    scheduler, _ = scheduler_with(*[[50] * 10] * 8)
    scheduler.next_turn()
    small = job_of([5])
    scheduler.add(small)
    assert scheduler.next_turn().chunks == [(small, 0, 1)]


def test_a_short_row_runs_next_however_many_long_ones_came_singly():
    scheduler, _ = scheduler_with(*[[20]] * 50)
    scheduler.next_turn()
    short = job_of([1])
    scheduler.add(short)
    assert scheduler.next_turn().chunks == [(short, 0, 1)]


def test_small_jobs_cannot_starve_a_large_one():
    scheduler, _ = scheduler_with([1] * 12, *[[1]] * 12)
    assert [len(chunks) for chunks in batches(scheduler)] == [4, 1] * 3


@pytest.mark.parametrize("costs", [[1, 1, 1], [30, 30]], ids=["too many rows", "too costly"])
def test_a_job_that_is_not_divisible_waits_for_a_batch_with_room_for_all_of_it(costs):
    scheduler, [first] = scheduler_with(costs)
    whole = job_of(costs, is_divisible=False)
    scheduler.add(whole)
    assert batches(scheduler) == [[(first, 0, len(costs))], [(whole, 0, len(costs))]]


def test_only_jobs_that_have_not_started_can_expire():
    scheduler, (_, a, b, _) = scheduler_with(*[[1] * 10] * 4)
    scheduler.next_turn()
    assert scheduler.unstarted_queued_by(2) == [a, b]


def test_withdrawing_looks_at_no_other_job():
    class Counted(Job):
        looks = 0

        def __eq__(self, other):
            Counted.looks += 1
            return self is other

        def __hash__(self):
            Counted.looks += 1
            return id(self)

    scheduler, jobs = Scheduler(4, 4), [job_of([1], kind=Counted) for _ in range(10_000)]
    for job in jobs:
        scheduler.add(job)
    Counted.looks = 0
    scheduler.withdraw(jobs[5000])
    assert 0 < Counted.looks < 10
    assert scheduler.queued_rows == 9999


COSTS = st.lists(st.integers(1, 30), min_size=1, max_size=20)
STEPS = st.tuples(st.sampled_from(["add", "add whole", "withdraw", "run"]), COSTS)


@given(st.lists(STEPS, max_size=40), st.integers(1, 8), st.integers(1, 100))
def test_each_row_runs_once_and_in_order_unless_it_is_withdrawn(steps, max_batch, max_cost):
    scheduler = Scheduler(max_batch, max_cost)
    jobs = []
    rows_left = {}

    def run():
        has_rows = scheduler.queued_rows > 0
        turn = scheduler.next_turn()
        taken = []
        for job, start, stop in turn.chunks:
            assert job.is_divisible or (start, stop) == (0, job.rows)
            for row in range(start, stop):
                index, cost = rows_left[job].pop(0)
                assert index == row
                taken.append(cost)
        assert has_rows <= len(taken) <= max_batch
        assert turn.cost == sum(taken)
        assert turn.cost <= max_cost or len(taken) == 1

    def add(costs, is_divisible):
        jobs.append(job_of(costs, is_divisible=is_divisible))
        rows_left[jobs[-1]] = list(enumerate(costs))
        scheduler.add(jobs[-1])

    for step, costs in steps:
        if step == "add":
            add(costs, is_divisible=True)
        elif step == "add whole":
            rows = sum(total <= max_cost for total in accumulate(costs[:max_batch]))
            add(costs[:rows] or [max_cost], is_divisible=False)
        elif step == "withdraw" and jobs:
            job = jobs[costs[0] % len(jobs)]
            scheduler.withdraw(job)
            rows_left[job] = []
        else:
            run()
        left = [cost for rows in rows_left.values() for _, cost in rows]
        assert scheduler.queued_rows == len(left)
        assert scheduler.has_full_batch == (len(left) >= max_batch or sum(left) >= max_cost)
    while scheduler.queued_rows:
        run()
    assert not any(rows_left.values())
