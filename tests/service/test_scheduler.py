"""The scheduler, with no server."""

from hypothesis import given
from hypothesis import strategies as st

from highwaynet.service.scheduler import Job, Scheduler


def scheduler_with(*rows, max_batch=4):
    """Job number n is queued at time n."""
    scheduler, jobs = (
        Scheduler(max_batch),
        [Job(count, float(time), 0) for time, count in enumerate(rows)],
    )
    for job in jobs:
        scheduler.add(job)
    return scheduler, jobs


def test_a_batch_is_whatever_is_queued_in_order():
    scheduler, (a, b) = scheduler_with(1, 2)
    assert scheduler.next_batch() == [(a, 0, 1), (b, 0, 2)]
    assert scheduler.next_batch() == []


def test_a_large_job_takes_turns_with_those_behind_it():
    scheduler, (large, a, b) = scheduler_with(10, 1, 1)
    assert list(iter(scheduler.next_batch, [])) == [
        [(large, 0, 4)],
        [(a, 0, 1), (b, 0, 1), (large, 4, 6)],
        [(large, 6, 10)],
    ]


def test_only_jobs_that_have_not_started_can_expire():
    scheduler, (_, a, b, _) = scheduler_with(10, 1, 1, 1)
    scheduler.next_batch()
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

    scheduler, jobs = Scheduler(4), [Counted(1, 0, 0) for _ in range(10_000)]
    for job in jobs:
        scheduler.add(job)
    Counted.looks = 0
    scheduler.withdraw(jobs[5000])
    assert 0 < Counted.looks < 10
    assert scheduler.queued_rows == 9999


STEPS = st.tuples(st.sampled_from(["add", "withdraw", "run"]), st.integers(1, 20))


@given(st.lists(STEPS, max_size=60), st.integers(1, 8))
def test_each_row_runs_once_and_in_order_unless_it_is_withdrawn(steps, max_batch):
    scheduler, jobs, rows_left = Scheduler(max_batch), [], {}

    def run():
        expected, batch = min(max_batch, scheduler.queued_rows), scheduler.next_batch()
        assert sum(stop - start for _, start, stop in batch) == expected
        for job, start, stop in batch:
            assert [rows_left[job].pop(0) for _ in range(start, stop)] == list(range(start, stop))

    for step, number in steps:
        if step == "add":
            jobs.append(job := Job(number, 0, 0))
            rows_left[job] = list(range(number))
            scheduler.add(job)
        elif step == "withdraw" and jobs:
            scheduler.withdraw(job := jobs[number % len(jobs)])
            rows_left[job] = []
        else:
            run()
        assert scheduler.queued_rows == sum(map(len, rows_left.values()))
    while scheduler.queued_rows:
        run()
    assert not any(rows_left.values())
