"""Questions about what the pretend CUDA jobs did."""


def most_at_once(jobs):
    return max(sum(other["start"] <= job["start"] < other["end"] for other in jobs) for job in jobs)


def most_on_a_device(jobs):
    return max(most_at_once([job for job in jobs if job["device"] == device]) for device in devices(jobs))


def devices(jobs):
    return {job["device"] for job in jobs}
