"""200 jobs of mixed sizes, 20 at a time, each from a process of its own. Some wrappers and jobs are killed."""

import contextlib
import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

killed = {"jobs killed": [], "wrappers killed": [], "waiters killed": []}


def submit(number):
    chance = random.Random(number)
    mib, victim = (
        chance.choice([1000, 2500, 4000, 7000, 10000]),
        chance.choice(["job", "wrapper", "early", *[None] * 12]),
    )
    work = f"echo $$; exec gpu-work --mib {mib} --delay {chance.uniform(0, 0.4)} --seconds 0.3 {number} > /dev/null"
    argv = ["accelprobe", "run", "--memory", f"{mib}M", "--", "sh", "-c", work]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as wrapper:
        if victim == "early":
            time.sleep(chance.uniform(0, 1.5))
            wrapper.kill()
            killed["waiters killed"].append(number)
        elif victim:
            job = int(wrapper.stdout.readline())
            time.sleep(chance.uniform(0, 0.3))
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(job if victim == "job" else wrapper.pid).kill()
            killed[f"{victim}s killed"].append(number)
        wrapper.communicate()


if __name__ == "__main__":
    list(ThreadPoolExecutor(20).map(submit, range(200)))
    time.sleep(2)  # for the jobs whose wrappers were killed
    status = json.loads(subprocess.check_output(["accelprobe", "status", "--json"]))
    print(json.dumps({**killed, "left": status["holders"] + status["queue"]}))
