components:
  comp-check:
    executorLabel: exec-check
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        bucket:
          parameterType: STRING
        execution:
          parameterType: STRING
        plan:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        fit:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
  comp-condition-2:
    dag:
      tasks:
        check:
          cachingOptions: {}
          componentRef:
            name: comp-check
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--convert-dataset
            parameters:
              bucket:
                componentInputParameter: pipelinechannel--bucket
              execution:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              plan:
                componentInputParameter: pipelinechannel--plan
              run:
                componentInputParameter: pipelinechannel--run
          taskInfo:
            name: check
        evaluate:
          cachingOptions: {}
          componentRef:
            name: comp-evaluate
          dependentTasks:
          - export
          inputs:
            artifacts:
              model:
                taskOutputArtifact:
                  outputArtifactKey: model
                  producerTask: export
            parameters:
              bucket:
                componentInputParameter: pipelinechannel--bucket
              execution:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              plan:
                componentInputParameter: pipelinechannel--plan
              run:
                componentInputParameter: pipelinechannel--run
          taskInfo:
            name: evaluate
        export:
          cachingOptions: {}
          componentRef:
            name: comp-export
          dependentTasks:
          - train
          inputs:
            artifacts:
              weights:
                taskOutputArtifact:
                  outputArtifactKey: weights
                  producerTask: train
            parameters:
              bucket:
                componentInputParameter: pipelinechannel--bucket
              execution:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              plan:
                componentInputParameter: pipelinechannel--plan
              run:
                componentInputParameter: pipelinechannel--run
          taskInfo:
            name: export
        train:
          cachingOptions: {}
          componentRef:
            name: comp-train
          dependentTasks:
          - check
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--convert-dataset
            parameters:
              bucket:
                componentInputParameter: pipelinechannel--bucket
              execution:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              plan:
                componentInputParameter: pipelinechannel--plan
              run:
                componentInputParameter: pipelinechannel--run
          taskInfo:
            name: train
    inputDefinitions:
      artifacts:
        pipelinechannel--convert-dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--bucket:
          parameterType: STRING
        pipelinechannel--convert-Output:
          parameterType: STRING
        pipelinechannel--plan:
          parameterType: STRING
        pipelinechannel--run:
          parameterType: STRING
  comp-convert:
    executorLabel: exec-convert
    inputDefinitions:
      parameters:
        bucket:
          parameterType: STRING
        execution:
          parameterType: STRING
        plan:
          parameterType: STRING
        resource:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        run_page:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: STRING
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        bucket:
          parameterType: STRING
        execution:
          parameterType: STRING
        plan:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        scores:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
  comp-exit-handler-1:
    dag:
      tasks:
        condition-2:
          componentRef:
            name: comp-condition-2
          dependentTasks:
          - convert
          inputs:
            artifacts:
              pipelinechannel--convert-dataset:
                taskOutputArtifact:
                  outputArtifactKey: dataset
                  producerTask: convert
            parameters:
              pipelinechannel--bucket:
                componentInputParameter: pipelinechannel--bucket
              pipelinechannel--convert-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: convert
              pipelinechannel--plan:
                componentInputParameter: pipelinechannel--plan
              pipelinechannel--run:
                componentInputParameter: pipelinechannel--run
          taskInfo:
            name: changed
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--convert-Output']
              != 'unchanged'
        convert:
          cachingOptions: {}
          componentRef:
            name: comp-convert
          inputs:
            parameters:
              bucket:
                componentInputParameter: pipelinechannel--bucket
              execution:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              plan:
                componentInputParameter: pipelinechannel--plan
              run:
                componentInputParameter: pipelinechannel--run
              run_page:
                componentInputParameter: pipelinechannel--run_page
          taskInfo:
            name: convert
    inputDefinitions:
      parameters:
        pipelinechannel--bucket:
          parameterType: STRING
        pipelinechannel--plan:
          parameterType: STRING
        pipelinechannel--run:
          parameterType: STRING
        pipelinechannel--run_page:
          parameterType: STRING
  comp-export:
    executorLabel: exec-export
    inputDefinitions:
      artifacts:
        weights:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        bucket:
          parameterType: STRING
        execution:
          parameterType: STRING
        plan:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-release:
    executorLabel: exec-release
    inputDefinitions:
      parameters:
        bucket:
          parameterType: STRING
        execution:
          parameterType: STRING
        plan:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        bucket:
          parameterType: STRING
        execution:
          parameterType: STRING
        plan:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        weights:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-check:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - check
        - --disable_artifact_previews
        command:
        - python3
        - -P
        - -c
        - (components/bootstrap.py)
        - (requirements/bootstrap.txt)
        - '{{$.inputs.parameters[''bucket'']}}'
        - '{{$.inputs.parameters[''plan'']}}'
        - sh
        - -ec
        - (KFP's launcher)
        - (the component's source)
        image: python:3.11
        resources:
          cpuLimit: 4.0
          memoryLimit: 16.0
          resourceCpuLimit: '4'
          resourceMemoryLimit: 16G
    exec-convert:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - convert
        - --disable_artifact_previews
        command:
        - python3
        - -P
        - -c
        - (components/bootstrap.py)
        - (requirements/bootstrap.txt)
        - '{{$.inputs.parameters[''bucket'']}}'
        - '{{$.inputs.parameters[''plan'']}}'
        - sh
        - -ec
        - (KFP's launcher)
        - (the component's source)
        image: python:3.11
        resources:
          cpuLimit: 4.0
          memoryLimit: 16.0
          resourceCpuLimit: '4'
          resourceMemoryLimit: 16G
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
        - --disable_artifact_previews
        command:
        - python3
        - -P
        - -c
        - (components/bootstrap.py)
        - (requirements/bootstrap.txt)
        - '{{$.inputs.parameters[''bucket'']}}'
        - '{{$.inputs.parameters[''plan'']}}'
        - sh
        - -ec
        - (KFP's launcher)
        - (the component's source)
        image: python:3.11
        resources:
          cpuLimit: 4.0
          memoryLimit: 16.0
          resourceCpuLimit: '4'
          resourceMemoryLimit: 16G
    exec-export:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - export
        - --disable_artifact_previews
        command:
        - python3
        - -P
        - -c
        - (components/bootstrap.py)
        - (requirements/bootstrap.txt)
        - '{{$.inputs.parameters[''bucket'']}}'
        - '{{$.inputs.parameters[''plan'']}}'
        - sh
        - -ec
        - (KFP's launcher)
        - (the component's source)
        image: python:3.11
        resources:
          cpuLimit: 4.0
          memoryLimit: 16.0
          resourceCpuLimit: '4'
          resourceMemoryLimit: 16G
    exec-release:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - release
        - --disable_artifact_previews
        command:
        - python3
        - -P
        - -c
        - (components/bootstrap.py)
        - (requirements/bootstrap.txt)
        - '{{$.inputs.parameters[''bucket'']}}'
        - '{{$.inputs.parameters[''plan'']}}'
        - sh
        - -ec
        - (KFP's launcher)
        - (the component's source)
        image: python:3.11
        resources:
          cpuLimit: 2.0
          memoryLimit: 4.0
          resourceCpuLimit: '2'
          resourceMemoryLimit: 4G
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        - --disable_artifact_previews
        command:
        - python3
        - -P
        - -c
        - (components/bootstrap.py)
        - (requirements/bootstrap.txt)
        - '{{$.inputs.parameters[''bucket'']}}'
        - '{{$.inputs.parameters[''plan'']}}'
        - sh
        - -ec
        - (KFP's launcher)
        - (the component's source)
        image: python:3.11
        resources:
          cpuLimit: 2.0
          memoryLimit: 4.0
          resourceCpuLimit: '2'
          resourceMemoryLimit: 4G
pipelineInfo:
  name: tpuline
root:
  dag:
    tasks:
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--bucket:
              componentInputParameter: bucket
            pipelinechannel--plan:
              componentInputParameter: plan
            pipelinechannel--run:
              componentInputParameter: run
            pipelinechannel--run_page:
              componentInputParameter: run_page
        taskInfo:
          name: exit-handler-1
      release:
        cachingOptions: {}
        componentRef:
          name: comp-release
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            bucket:
              componentInputParameter: bucket
            execution:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            plan:
              componentInputParameter: plan
            run:
              componentInputParameter: run
        taskInfo:
          name: release
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
  inputDefinitions:
    parameters:
      bucket:
        parameterType: STRING
      plan:
        parameterType: STRING
      run:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      run_page:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
