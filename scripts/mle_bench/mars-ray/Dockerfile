# Put a wheel of mars-ray in this folder first: see docs/mle-bench.md.
FROM mlebench-env

ARG SUBMISSION_DIR LOGS_DIR CODE_DIR AGENT_DIR
ENV SUBMISSION_DIR=$SUBMISSION_DIR LOGS_DIR=$LOGS_DIR CODE_DIR=$CODE_DIR AGENT_DIR=$AGENT_DIR
ENV DATA_DIR=/home/data ENGINE_BIN=/opt/mars-ray/bin SOLUTIONS_PYTHON=/opt/conda/envs/agent/bin/python

# Solutions use the image's environment. The engine gets its own, since litellm cannot live beside
# that one's openai 0.28, and with it a newer git and bubblewrap than Ubuntu 20.04 has.
RUN conda create --yes --prefix /opt/mars-ray --override-channels --channel conda-forge \
        python=3.11 pip git bubblewrap \
    && conda clean --all --yes
COPY mars_ray-*.whl /tmp/wheel/
RUN $ENGINE_BIN/python -m pip install --no-cache-dir /tmp/wheel/*.whl

RUN mkdir -p $SUBMISSION_DIR $LOGS_DIR $CODE_DIR $AGENT_DIR
COPY start.sh $AGENT_DIR/
